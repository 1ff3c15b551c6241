"""Dense layers, embeddings, activations, dropout, merging and reshaping."""
