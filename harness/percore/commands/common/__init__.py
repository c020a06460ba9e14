"""What the commands share: their base class, their flags, and the report of results."""
