"""Stage 3: facts about the typed tree. Nothing here changes it."""
