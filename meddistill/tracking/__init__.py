"""The one door to MLflow. No path of a source file, patient id or picture goes through it."""
