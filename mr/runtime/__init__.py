"""What a task needs: its plan, its input, the encrypted wire between tasks, and its report to the driver."""
