"""What overload, bursts and large values cost other callers. Run it with scripts/bench-overload."""
