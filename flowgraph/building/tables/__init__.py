"""Networks from a table of links and a table of units, built in bulk on arrays.

`sources` turns frames, matrices and graphs into the tables of `cells`, and `build` does the rest.
"""
