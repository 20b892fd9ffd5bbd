"""From a call to the moves that carry it out. Integers only: no array library, no device."""
