"""Turns a task's text into selections. A model proposes them, and each must match the text."""
