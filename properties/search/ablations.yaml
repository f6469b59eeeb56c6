# AttentionRBM with one component changed at a time.
methods: [AttentionRBM, NoAttention, PaperAttention, NoContrast, NoCoRaters, NoCommunity]
