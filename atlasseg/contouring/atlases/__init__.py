"""The atlases in memory: what each lends, their library, and the choice among them."""
