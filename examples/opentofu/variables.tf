variable "name" {
  description = "Prefix for every resource name."
  type        = string
  default     = "web"
}

variable "region" {
  type    = string
  default = "us-east-1"
}

variable "image" {
  description = "Container image. It needs sh and the BusyBox httpd and wget applets."
  type        = string
  default     = "homeport-demo"
}

variable "container_port" {
  type    = number
  default = 8080
}

variable "listener_port" {
  type    = number
  default = 80
}

variable "release" {
  description = "Text served at /. Changing it registers a new revision and rolls the service."
  type        = string
  default     = "v1"
}

variable "desired_count" {
  description = "Initial task count. Auto scaling owns the count afterwards."
  type        = number
  default     = 2
}

variable "network_mode" {
  description = "awsvpc gives ip targets and A records; bridge gives instance targets, dynamic host ports and SRV records."
  type        = string
  default     = "awsvpc"

  validation {
    condition     = contains(["awsvpc", "bridge"], var.network_mode)
    error_message = "network_mode must be awsvpc or bridge."
  }
}

variable "instance_type" {
  type    = string
  default = "t3.medium"
}

variable "wait_for_steady_state" {
  type    = bool
  default = true
}

locals {
  awsvpc = var.network_mode == "awsvpc"
}
