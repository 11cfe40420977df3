types!(group, schedule);
