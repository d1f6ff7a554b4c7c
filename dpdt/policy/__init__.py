"""This package holds the GPT-2 blocks, the token layout, the policy and its actor."""
