"""Gets the nodes' builds of packages, tells what they need of a node, and packs them."""
