"""What a device needs: its runner, that runner's command line and libraries, and the transport."""
