"""What `init` takes each field for."""

import pytest

from streamsample.inspection.guessing import guess_roles


@pytest.mark.parametrize("id_field", ["auction_id", "auctionId", "auctionID"])
def test_a_word_that_ends_in_id_is_not_taken_for_the_id(id_field):
    records = [{"bid": n + 0.5, id_field: f"a{n}"} for n in range(50)]
    assert guess_roles(records, now=0).id == id_field
