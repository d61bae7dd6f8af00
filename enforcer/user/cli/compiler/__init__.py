"""From a task in words to selections. A model proposes; only the words are believed."""
