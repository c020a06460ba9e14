"""The arithmetic of items that differ in size: their mix, their padding and their buckets."""
