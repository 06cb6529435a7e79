"""Students of our own and timm models, behind one interface."""
