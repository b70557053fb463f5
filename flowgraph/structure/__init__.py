"""Networks that change shape (section C1.2.6.3): `pruning`, `cascade`, `upstart` and `tiling`."""
