"""`percore deploy`: write the files that serve a measured set-up, and prove that they do."""
