# The paper's method on any suite, with two blocks of GPT-2.
recipe: paper
