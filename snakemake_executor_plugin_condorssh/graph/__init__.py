"""What Snakemake's graph of jobs says about the project's files."""
