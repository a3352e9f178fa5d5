"""Models on disk: detection, reading, atomic writing."""
