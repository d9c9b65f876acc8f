"""Speed beside the peers, and cost at scale. docs/performance.md has the method."""
