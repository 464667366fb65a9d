"""IPsec: ESP in tunnel mode, on interfaces of type xfrm."""
