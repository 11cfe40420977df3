types!(function, permission);
