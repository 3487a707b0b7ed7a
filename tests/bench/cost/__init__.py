"""What a call costs through Skillway, beside other proxies. Run it with scripts/bench-cost."""
