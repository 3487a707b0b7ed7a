"""The skills that are measured. A worker serves a copy of each file, in a process of its own."""
