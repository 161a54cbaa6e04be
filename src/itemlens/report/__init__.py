"""Render results: sentences, figures, the page, the workbook and the terminal summary."""
