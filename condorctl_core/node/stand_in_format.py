"""What the laptop too must know of stand-ins."""

# A comment in most kinds of settings files, and one word that names no file.
TEXT = b"#condorssh-stand-in\n"
# A larger stand-in gets its size from a hole.
MOST_WRITTEN_BYTES = 512
# What tools leave for their own use, and can do without.
CACHES = (
    r"/(\.snakemake|__pycache__|\.[^/]*cache|\.ipynb_checkpoints|\.hypothesis|\.coverage"
    r"|\.Rhistory|\.RData|\.Rproj\.user|\.DS_Store|\._[^/]*|\.[^/]*\.sw[op])(/|$)"
)
