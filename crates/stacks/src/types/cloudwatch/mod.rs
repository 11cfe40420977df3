types!(alarm);
