"""Times a plan against others that differ only in speed, and keeps what wins."""
