"""Reading and filtering values on a grid."""
