"""Result types and enumerations that the layers exchange."""
