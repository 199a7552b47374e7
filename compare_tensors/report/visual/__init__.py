"""What the picture and the page share: colours, charts as plain data, and the choice of what to show."""
