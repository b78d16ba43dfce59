"""Figures with intervals, from rows that each know their weight."""
