"""What every other part uses: options, attention calls and memory."""
