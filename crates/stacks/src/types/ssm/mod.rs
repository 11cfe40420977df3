types!(parameter);
