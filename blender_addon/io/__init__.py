"""Reading bakes and other tools' splats. Nothing here imports bpy."""
