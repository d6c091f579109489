"""Functions over plain arrays. They reach no torch, SQL or HTTP."""
