"""Commands on the access point, as byte streams."""
