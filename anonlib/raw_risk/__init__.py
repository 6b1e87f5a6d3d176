"""`spsv risk`: who in a raw table could be singled out, by which columns, and what each k would cost."""
