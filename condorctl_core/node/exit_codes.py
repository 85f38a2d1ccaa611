"""What a job tells HTCondor by its exit code, since it can write no result."""

DISK_FULL_EXIT_CODE = 215
