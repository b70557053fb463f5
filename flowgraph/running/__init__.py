"""A network's runs on checked data, here or on a cluster."""
