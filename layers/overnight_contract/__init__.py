"""What the control plane and its hosts must agree on."""
