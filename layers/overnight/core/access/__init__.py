"""Who is acting, what they may do, and the invoker that enforces it."""
