types!(group, launch_configuration);
