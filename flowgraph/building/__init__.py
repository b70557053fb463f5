"""Ways to make a network other than branch by branch."""
