"""What the report and the serving page share: a frame, a style, and the script that draws marked text."""
