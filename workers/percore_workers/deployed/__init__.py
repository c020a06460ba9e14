"""What runs inside a folder from `percore deploy`, which has a copy of this whole package."""
