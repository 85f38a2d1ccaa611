"""Users' own files on the access point, outside our work folder."""
