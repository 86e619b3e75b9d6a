"""The formats of landmarks and meshes."""
