"""Result files, in the format that their ending names."""
