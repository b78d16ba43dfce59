"""The online model that tells how unsure to be of each event."""
