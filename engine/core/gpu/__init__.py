"""Operators on a GPU. They are a library of their own, loaded when a card is first used."""
